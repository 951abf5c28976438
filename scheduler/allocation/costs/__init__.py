"""What each job would cost on each GPU class, at each power limit, alone or in a pair."""
