"""The stages of a run. Each caches its output under a fingerprint of its inputs."""
