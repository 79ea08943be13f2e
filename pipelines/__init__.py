"""Ray jobs, recipes and the `lrta` command."""

from lrta.environment import prepare_process

# Every driver and worker imports this package first.
prepare_process()
