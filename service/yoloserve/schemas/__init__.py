"""Every request and response model, for the server, its OpenAPI document and the client."""
