from geolip_lab.cli import main

main()
