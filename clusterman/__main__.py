from clusterman.cli.app import main

main()
