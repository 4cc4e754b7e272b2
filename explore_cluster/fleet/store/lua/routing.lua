-- Which runs may start units, and which nodes may take them.

-- A node gets no grants once it has been silent for this share of a lease.
local SILENCE = 0.6
local LONGEST_STAGGER = 30000
-- A run that has had no coordinator for this long is not waited for any more.
local ABANDONED_AFTER = 60000

local function is_heard(node)
  return now - number(node.heard) <= node.spec.lease * SILENCE
end

local function node_state(node)
  if not node.heard then
    return "stopped"
  elseif not is_heard(node) then
    return "lost"
  elseif node.drained or node.spec.leaving then
    return node.busy > 0 and "draining" or "drained"
  elseif node.stalled then
    return "stalled"
  elseif not node.spec.consuming then
    return "starting"
  elseif type(node.spec.waiting) == "string" then
    return "waiting"
  elseif now < number(node.benched_until) then
    return "benched"
  end
  return "live"
end

local function has_room(node)
  return node.busy < node.spec.slots
end

-- A confined plan runs only on the nodes that its coordinator now allows its share: after a flush,
-- on none. A node that passes to another confined share first finishes its tenant's units.
local function is_allowed(plan, name)
  local run, share = plan.run, plan.options.share
  if not plan.options.confined then
    return true
  end
  run.allowed_by_share = run.allowed_by_share or decode(run.allowed) or {}
  local allowed = run.allowed_by_share[share]
  return allowed and allowed[name] and (run["share_on:" .. name] or share) == share
end

local function can_run(node, lane)
  if not is_allowed(lane.plan, node.name) then
    return false
  end
  local state = node_state(node)
  if (state ~= "live" and state ~= "benched") or not node.spec.accepts[lane.plan.run.program] then
    return false
  end
  for _, queue in ipairs(node.spec.queues) do
    if queue == lane.queue or queue == "*" then
      return true
    end
  end
  return false
end

-- 0 is best. A node that failed the unit, or is benched, is used only when there is no better one.
local function penalty(node, lane)
  return (node.name == lane.avoid and 1 or 0) + (node_state(node) == "benched" and 2 or 0)
end

-- The least penalty among the nodes that can run the lane, or nil when none can.
local function least_penalty(lane)
  if not lane.surveyed then
    lane.surveyed = true
    for _, name in ipairs(call("SMEMBERS", "xc:nodes")) do
      local node = load_node(name)
      if can_run(node, lane) then
        lane.least = math.min(lane.least or math.huge, penalty(node, lane))
        if lane.least == 0 then
          break
        end
      end
    end
  end
  return lane.least
end

local function takes_now(node, lane)
  if not (has_room(node) and can_run(node, lane)) then
    return false
  end
  local own = penalty(node, lane)
  return own == 0 or own <= least_penalty(lane)
end

local function list_as_idle(node)
  local free = is_heard(node) and node.spec.slots - node.busy or 0
  for _, queue in ipairs(node.spec.queues) do
    if free > 0 then
      call("ZADD", "xc:idle:" .. queue, free, node.name)
    else
      call("ZREM", "xc:idle:" .. queue, node.name)
    end
  end
end

-- The node with the most free slots that takes_now the lane.
local function idlest_node(lane)
  local PAGE = 16
  for _, queue in ipairs({ lane.queue, "*" }) do
    local start, names = 0, nil
    repeat
      names = call("ZREVRANGE", "xc:idle:" .. queue, start, start + PAGE - 1)
      for _, name in ipairs(names) do
        local node = load_node(name)
        if takes_now(node, lane) then
          return node
        end
      end
      start = start + PAGE
    until #names < PAGE
  end
end

local function is_stopped(run)
  return run.paused or run.cancelled or run.halt
end

local function is_abandoned(run)
  return now - number(run.deadline) >= ABANDONED_AFTER
end

local function is_open(plan)
  return not (plan.closed or is_stopped(plan.run)) and now < number(plan.run.deadline)
end

local function share_running(plan)
  return number(plan.run["running:" .. plan.options.share])
end

local function is_below_limits(plan)
  local options = plan.options
  if options.limit and share_running(plan) >= options.limit then
    return false
  end
  local age = now - (tonumber(plan.first_grant) or now)
  return age >= math.min(LONGEST_STAGGER, number(plan.running) * options.stagger)
end
