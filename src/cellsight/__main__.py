from cellsight.cli import main

main()
