"""`lrta prepare` as a Ray job."""

from pipelines.cli import main

if __name__ == "__main__":
    main("prepare")
