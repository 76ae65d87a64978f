from dancerec.cli import main

main()
