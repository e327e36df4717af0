-- For wrk: posts each file of a list in turn, and prints the statistics as JSON.
local requests = {}
local index = 0

function init(args)
  for path in io.lines(args[1]) do
    local file = assert(io.open(path, "rb"))
    table.insert(requests, wrk.format("POST", nil, nil, file:read("*a")))
    file:close()
  end
end

function request()
  index = index % #requests + 1
  return requests[index]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"rate": %f, "median_ms": %f, "p99_ms": %f, "error_count": %d}\n',
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
