-- A POST is never sent twice, so the API's count is the number that were admitted.
wrk.method = "POST"
wrk.body = "{}"
