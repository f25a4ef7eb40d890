"""Finding scans. One reader a format, each giving the same kind of volume."""
