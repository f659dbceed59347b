"""A store in Clusterman's four DynamoDB tables."""
