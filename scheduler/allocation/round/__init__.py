"""Works out what a round starts from: the jobs and replicas that want to start."""
