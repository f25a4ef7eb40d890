"""Finding scans and their labels. One reader a format, each giving the same kind of volume."""
