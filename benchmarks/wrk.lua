-- Posts the lines of a file in turn, each a token and a body, and counts every answer that is not a plain success.
local requests, position = {}, 0
wrong = 0

local threads = {}
function setup(thread) threads[#threads + 1] = thread end

function init(args)
  for line in io.lines(args[1]) do
    local token, body = line:match("(%S+) (.*)")
    local headers = { ["Content-Type"] = "application/json", ["Authorization"] = "Bearer " .. token }
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  position = position % #requests + 1
  return requests[position]
end

function response(status, headers, body)
  if status ~= 200 or body:sub(1, 9) ~= '{"data":{' or body:find('"errors"', 1, true)
    or body:find('"changed":false', 1, true) or body:find(':null}}', 1, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "seconds": %f, "p50": %f, "p99": %f, "wrong": %d}\n',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout))
end
