"""The routes of the Responses API, and the storage behind `store` and `previous_response_id`."""
