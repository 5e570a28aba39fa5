-- Makes wrk send a JSON body of as many bytes as the path says, such as /upload/1000.
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '"' .. string.rep("x", tonumber(wrk.path:match("%d+")) - 2) .. '"'
