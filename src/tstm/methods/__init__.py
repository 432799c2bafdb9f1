"""What each method optimises, one file each."""
