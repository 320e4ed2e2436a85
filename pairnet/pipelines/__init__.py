"""Complete track finders: from the hits of an event to its tracks."""
