from mltorch.cli.app import main

main()
