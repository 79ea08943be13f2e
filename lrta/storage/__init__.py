"""Local and S3 paths, atomic writes, fingerprints, and the names in stored directories."""
