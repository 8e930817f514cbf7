"""From imported traces to eval ideas, and from approved ideas to tests."""
