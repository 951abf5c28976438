"""The small detached process that runs one attempt and outlives the agent."""
