-- Every call: check the protocol, notice an outage, then run the operation.

-- A fleet that has been empty and silent this long may change its protocol.
local VACANT_AFTER = 60000

-- A server at its memory limit refuses a script whose first write could add data, and no other.
-- After this write every operation runs, and those that add much check the memory themselves.
call("DEL", "xc:nothing")

-- Every release reads `pulse` (the time of the last call), `protocol` and xc:runs by these names.
local silence = now - number(fleet.pulse)

if fleet.protocol ~= args.protocol then
  if fleet.protocol and (silence < VACANT_AFTER or call("EXISTS", "xc:runs") == 1) then
    return { cjson.encode({ refused = "protocol", protocol = fleet.protocol }) }
  end
  set(fleet, "protocol", args.protocol)
end

-- A server that has restarted, was flushed or has replaced another may have forgotten grants, so a
-- new generation begins and coordinators submit again.
local check_is_due, may_have_lost_data = math.abs(silence) >= 100, false
if check_is_due or ARGV[2] == "1" then
  local server = server_identity()
  may_have_lost_data = server ~= fleet.server
  if may_have_lost_data then
    set(fleet, "server", server)
    set(fleet, "generation", string.format("%.0f", micros))
  end
  set(fleet, "pulse", now)
end

-- After that, or when nobody could reach Redis, nothing is granted or reaped for the longest lease
-- of any node. By then every slot has renewed its lease or had its work stopped. A flush loses that
-- figure too, so nodes and coordinators pass the last one that they saw. Monitors pass none.
local outage = check_is_due and silence > number(fleet.longest_lease) * SILENCE
if may_have_lost_data or (outage and call("EXISTS", "xc:leases") == 1) then
  set(fleet, "quiet_since", now)
end
local longest_lease = math.max(number(fleet.longest_lease), args.longest_lease or 0)
local quiet_until = number(fleet.quiet_since) + longest_lease
if quiet_until > math.max(now, number(fleet.quiet_until)) then
  set(fleet, "quiet_until", quiet_until)
end

function ops.ping() end

ops[ARGV[1]]()
save_turns()
save_idle_nodes()
save_hashes()
return { cjson.encode(reply), unpack(reply_bytes) }
