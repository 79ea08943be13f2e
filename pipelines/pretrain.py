"""`lrta pretrain` as a Ray job."""

from pipelines.cli.app import main

if __name__ == "__main__":
    main("pretrain")
