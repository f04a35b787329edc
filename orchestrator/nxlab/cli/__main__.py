from nxlab.cli.main import main

main()
