-- For wrk: goes round 10,000 API keys.
local requests, next = {}, 0

function init()
  for key = 1, 10000 do requests[key] = wrk.format(nil, nil, { ['x-api-key'] = ('k_%032d'):format(key) }) end
end

function request()
  next = next % #requests + 1
  return requests[next]
end
