from vsrx.cli import main

main()
