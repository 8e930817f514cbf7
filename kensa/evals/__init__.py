"""What an eval's author calls: cases, conversations and the judge."""
