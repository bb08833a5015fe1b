"""What an estimator is given, and what it gives back."""
