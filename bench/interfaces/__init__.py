"""The same everyday steps, through each interface."""
