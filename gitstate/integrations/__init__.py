"""gitstate behind the storage interface of each agent framework. Each is an optional extra."""
