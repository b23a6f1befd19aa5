"""The frozen part of a model: from images to objects and feature maps."""
