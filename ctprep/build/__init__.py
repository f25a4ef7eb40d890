"""The crop run: what to do (`plan`), one scan (`scan`), and many scans (`run`)."""
