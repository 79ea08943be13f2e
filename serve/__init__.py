"""The Ray Serve application and its page."""

from lrta.environment import prepare_process

prepare_process()
