"""Who owns what: Conversations, Runs, Sessions and members, and the resolver of a Session's Run."""
