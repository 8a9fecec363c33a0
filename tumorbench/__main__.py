from tumorbench.cli.app import main

main()
