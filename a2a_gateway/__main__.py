from a2a_gateway.cli.main import main

main()
