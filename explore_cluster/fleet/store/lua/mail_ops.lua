-- Messages from running units to their coordinator, and its answers.

local MESSAGES_A_CALL = 200

-- From a slot. ARGV[4] is the body, and a message with `args.question` wants an answer.
function ops.post()
  local plan, unit = current_grant()
  if not unit then
    return
  end
  if args.question then
    if now >= number(plan.run.deadline) and not is_quiet() then
      return -- no coordinator would answer
    end
    unit.has_asked = true
    save_unit(plan, unit)
  end
  local about = { sender = { unit = args.unit, token = args.token }, question = args.question }
  about.node, about.label, about.plan_label = unit.node, unit.label, plan.options.label
  call("XADD", "xc:mail:" .. plan.run.id, "*", "about", cjson.encode(about), "body", ARGV[4])
  reply.posted = true
end

local function is_current(sender)
  local _, unit = load_unit(sender.unit)
  return unit and unit.token == sender.token
end

-- Drops the messages in `args.handled`, and returns the oldest others. If those are all there
-- are, it also says which of the grants in `args.watched` have ended.
ops.collect_mail = owned(function(run)
  local key = "xc:mail:" .. run.id
  if args.handled[1] then
    call("XDEL", key, unpack(args.handled))
  end
  local entries = call("XRANGE", key, "-", "+", "COUNT", MESSAGES_A_CALL)
  reply.ids, reply.ended = {}, {}
  for index, entry in ipairs(entries) do
    reply.ids[index] = entry[1]
    table.insert(reply_bytes, entry[2][2])
    table.insert(reply_bytes, entry[2][4])
  end
  for _, sender in ipairs(#entries < MESSAGES_A_CALL and args.watched or {}) do
    if not is_current(sender) then
      table.insert(reply.ended, sender)
    end
  end
end)

-- ARGV[4] is the answer's body.
ops.answer = owned(function()
  local _, unit = load_unit(args.sender.unit)
  if is_current(args.sender) and unit.has_asked then
    call("RPUSH", "xc:answers:" .. unit.token, args.question .. " " .. ARGV[4])
  end
end)
