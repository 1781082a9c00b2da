"""Labelled images and recordings, and the streams that are made from them."""
