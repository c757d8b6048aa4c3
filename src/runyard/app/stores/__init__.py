"""The fleet's store as a whole: opening, moving and backing it up."""
