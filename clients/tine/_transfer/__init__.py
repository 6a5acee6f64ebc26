"""Objects and refs on their way between repositories, files and buckets."""
