"""Unreadable files, copies, leaks and other problems of a data set."""
