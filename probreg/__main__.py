from probreg.cli import main

main()
