from tfbench_core.cli.main import main

main()
