"""From files to a scaled problem: units, observations, domain."""
