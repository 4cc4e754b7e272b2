-- The fleet's state. The files of this folder are joined into one script (see script.py), so a
-- file may use the locals of the files before it. ARGV is the operation's name, "1" if the
-- connection is new, the operation's arguments as JSON, and then opaque byte strings.
--
-- Times are milliseconds on Redis's clock. A unit's id is "<plan>:<position>". A *subqueue* holds
-- the units of one plan that can go to the same nodes; its id is
-- "<plan> <node to avoid> <route>". A *route* is "<needs> <queue>", and a unit's *needs* are
-- "<slots>,<MiB>,<thousandths of a GPU>", or nothing for one slot.
-- A *group* (of keys) holds the units of a subqueue that have the same keys, and that either all
-- may or all may not be claimed in batches. A *share* is the plans that count together against a
-- limit on running units, such as those of one arm.
--
-- xc:fleet                 hash    protocol, server, generation, pulse, quiet_since,
--                                  quiet_until, longest_lease, token, order, found_full...
-- xc:nodes                 set     names of nodes
-- xc:node:<node>           hash    spec (JSON), heard, drained, stalled, strikes, benched_until,
--                                  extra_slots, memory, gpu:<name> (in use), held_for, held_until
-- xc:grants:<node>         hash    unit -> when its task was last sent, or once it is begun
--                                  "<token> <claimant>"
-- xc:idle:<queue>          zset    node -> free slots
-- xc:leases                zset    unit -> deadline
-- xc:holders               hash    key -> unit, or "quarantine"
-- xc:quarantine            hash    key -> JSON: node, token, since
-- xc:owners                hash    key -> node
-- xc:reserved              hash    key -> JSON: plan, group, age
-- xc:runs                  hash    run -> what its coordinator last reported (JSON)
-- xc:run:<run>             hash    owner, deadline, program, paused, cancelled, halt, running...
--                                  allowed (JSON: share -> node -> true), share_on:<node>...
-- xc:plans:<run>           set     the run's plans
-- xc:tables:<run>          set     names of the run's tables
-- xc:table:<run>:<name>    hash    entry -> the first value given for it
-- xc:blobs:<run or plan>   hash    "<sha256>:<n>" -> a file's nth piece; "<sha256>" -> its size
-- xc:mail:<run>            stream  about (JSON), body: what running units ask and tell
-- xc:uploads:<run>         stream  name, offset, body: pieces of files that are not yet on disk
-- xc:news:<run>            stream  one entry, renewed at each pause, cancel or halt
-- xc:answers:<token>       list    "<question> <body>"
-- xc:plan:<plan>           hash    options (JSON), closed, running, submitted, waiting:<route>,
--                                  holds:<subqueue> (a node), parked:<subqueue>
-- xc:units:<plan>          hash    position -> JSON, or "done"
-- xc:payloads:<plan>       hash    position -> bytes
-- xc:results:<plan>        stream  about or batch (JSON), body
-- xc:groups:<plan>         hash    group -> JSON: subqueue, keys, age, conflicts, blocker...
-- xc:group:<group>         zset    position -> order of submission
-- xc:turns                 zset    run -> its turn; these may have a ready group (see turns.lua)
-- xc:shares:<run>          zset    share -> its turn
-- xc:active:<run> <share>  zset    subqueue -> the age of its oldest ready group
-- xc:ready:<subqueue>      zset    group -> age; these are not known to be blocked
-- xc:blocked:<subqueue> <key>
--                          zset    group -> age; these wait for the key
-- xc:waiters:<key>         set     subqueues that have a group blocked on the key
-- xc:probe:<nonce>         list    the answer to a health probe; expires
-- xc:celery:*                      Celery's queues

local call = redis.call
local args = cjson.decode(ARGV[3])
local ops = {}
local reply = {} -- returned as JSON
local reply_bytes = {} -- returned after it, untouched

local clock = call("TIME")
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

local function number(text)
  return tonumber(text) or 0
end

local function decode(text)
  return text and cjson.decode(text) or nil
end

local function as_table(pairs_list)
  local fields = {}
  for index = 1, #pairs_list, 2 do
    fields[pairs_list[index]] = pairs_list[index + 1]
  end
  return fields
end

-- Iterates over a sorted set, which must not change meanwhile. The first member usually ends the
-- search, so it reads a few, and then more at a time.
local function in_order(command, key, skip)
  local page, index, start, size = {}, 0, skip or 0, 0
  return function()
    if index == size then
      start, index, size = start + size, 0, 4 * size + 2
      page = call(command, key, start, start + size - 1)
    end
    index = index + 1
    return page[index]
  end
end

-- Each hash is read at most once in a call. `set` and `add` change that copy, and `save_hashes`
-- writes at the end what differs. The field `at` holds its key, and a missing hash has no other.
local hashes, originals = {}, {}

local function load(key)
  if not hashes[key] then
    hashes[key] = as_table(call("HGETALL", key))
    hashes[key].at = key
  end
  return hashes[key]
end

local function set(hash, field, value)
  local before = originals[hash] or {}
  if before[field] == nil then
    before[field] = hash[field] or false
  end
  originals[hash], hash[field] = before, value or nil
end

local function add(hash, field, amount)
  set(hash, field, number(hash[field]) + amount)
  return hash[field]
end

local function delete(hash)
  call("UNLINK", hash.at)
  originals[hash] = nil
end

local function save_hashes()
  for hash, before in pairs(originals) do
    local changed = {}
    for field, was in pairs(before) do
      local value = hash[field]
      if value and value ~= was and value ~= tonumber(was) then
        changed[#changed + 1], changed[#changed + 2] = field, value
      elseif was and not value then
        call("HDEL", hash.at, field)
      end
    end
    if changed[1] then
      call("HSET", hash.at, unpack(changed))
    end
  end
  originals = {}
end

local fleet = load("xc:fleet")

local function load_run(id)
  local run = load("xc:run:" .. id)
  run.id = id
  return run
end

local function load_plan(id)
  local plan = load("xc:plan:" .. id)
  if plan.options and not plan.id then
    plan.id, plan.options = id, cjson.decode(plan.options)
    plan.run = load_run(plan.options.run)
  end
  return plan.id and plan or nil
end

local ONE_SLOT = { slots = 1, memory = 0, gpus = 0 }

local function parse_needs(text)
  local slots, memory, gpus = string.match(text or "", "^(%d+),(%d+),(%d+)$")
  return slots and { slots = slots + 0, memory = memory + 0, gpus = gpus + 0 } or ONE_SLOT
end

local function parse_route(route)
  local needs, queue = string.match(route, "^(%S*) (.*)$")
  return parse_needs(needs), queue
end

local subqueues = {}

local function load_subqueue(id)
  if not subqueues[id] then
    local plan, avoid, route = string.match(id, "^(%S+) (%S*) (.*)$")
    subqueues[id] = { id = id, plan = load_plan(plan), avoid = avoid, route = route }
    subqueues[id].needs, subqueues[id].queue = parse_route(route)
  end
  return subqueues[id]
end

local function load_node(name)
  local node = load("xc:node:" .. name)
  if node.spec and not node.name then
    node.name, node.spec_text, node.spec = name, node.spec, cjson.decode(node.spec)
    node.spec.gpus = node.spec.gpus or {} -- a node of 0.1 stays on record through an upgrade
    node.busy = call("HLEN", "xc:grants:" .. name) + number(node.extra_slots)
  end
  return node.name and node or nil
end

-- Returns the plan and the unit, or nothing when the unit is finished or unknown.
local function load_unit(id)
  local plan_id, position = string.match(id, "^(.*):(%d+)$")
  local text = plan_id and call("HGET", "xc:units:" .. plan_id, position)
  if text and text ~= "done" then
    return load_plan(plan_id), cjson.decode(text)
  end
end

local function save_unit(plan, unit)
  call("HSET", "xc:units:" .. plan.id, unit.position, cjson.encode(unit))
end

local function unit_id(plan, unit)
  return plan.id .. ":" .. unit.position
end

-- In a quiet period nothing is granted and no lease expires. main.lua says when one begins.
local function is_quiet()
  return now < number(fleet.quiet_until)
end

-- The longest time for which any running unit may go on without renewing its lease.
local function longest_lease_in_force()
  return math.max(number(fleet.longest_lease), number(fleet.quiet_until) - now)
end
