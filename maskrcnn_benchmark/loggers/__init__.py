"""Where the curves of training go."""
