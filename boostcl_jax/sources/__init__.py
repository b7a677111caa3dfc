"""A user's labelled images: class folders, tables and images in memory."""
