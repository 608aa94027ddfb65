-- Everything that Redis does to one entry, atomically.
--
-- KEYS[1] is the entry, a hash that holds both its record and its lease, so deleting it
-- invalidates the value and fences the load. The other KEYS are generations: the partition's,
-- then one for each of the entry's tags. A record or a lease counts only while its stamp equals
-- those generations joined. A generation is never created twice with the same value, so deleting
-- one invalidates all that was stamped with it, and so does Redis evicting it.
--
-- A waiter's place in line is the time at which it first asked; 'awaited' holds the earliest.
--
-- Times are microseconds on this server's clock, and only durations leave it. Every operation
-- may run twice, since a cluster client retries.

local entry = KEYS[1]
local operation, token, run_id = ARGV[1], ARGV[2], ARGV[3]
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local function whole(number)
  return string.format('%.0f', number)
end

local function current_stamp()
  local parts = { run_id }
  for i = 2, #KEYS do
    parts[i] = redis.call('GET', KEYS[i])
    if not parts[i] then return nil end
  end
  return redis.sha1hex(table.concat(parts, ' '))
end

local function create_stamp()
  for i = 2, #KEYS do
    redis.call('SET', KEYS[i], token .. '@' .. whole(now), 'NX')
  end
  return current_stamp()
end

-- Every key expires, and no generation before an entry that depends on it.
local function keep_for(duration)
  local millis = math.ceil(math.max(duration, 1) / 1000)
  for _, key in ipairs(KEYS) do
    if redis.call('PTTL', key) < millis then
      redis.call('PEXPIRE', key, whole(millis))
    end
  end
end

local function store(stamp, record, born, retention)
  redis.call('HSET', entry, 'record', record, 'version', token, 'stamp', stamp,
    'born', whole(born), 'expires', whole(born + retention))
  keep_for(born + retention - now)
end

local function end_lease()
  redis.call('HDEL', entry, 'lease', 'lease_stamp', 'lease_start', 'lease_end', 'awaited')
end

local version, record_stamp, born, expires, lease, lease_stamp, lease_start, lease_end, awaited =
  unpack(redis.call('HMGET', entry, 'version', 'stamp', 'born', 'expires',
    'lease', 'lease_stamp', 'lease_start', 'lease_end', 'awaited'))
local stamp = current_stamp()
local leased = lease and lease_stamp == stamp
local held = leased and lease == token

-- With nothing to adopt, every waiter wants the lease. It is kept briefly for the longest waiter,
-- or the node nearest to Redis could win it every time.
local function pass_lease_on(duration)
  end_lease()
  if held and awaited then
    redis.call('HSET', entry, 'lease', 'for ' .. awaited, 'lease_stamp', stamp,
      'lease_end', whole(now + duration))
    keep_for(duration)
  end
end

if operation == 'acquire' then
  local duration, seen, max_age = tonumber(ARGV[4]), ARGV[5], tonumber(ARGV[6])
  if version and version ~= seen and record_stamp == stamp and now < tonumber(expires) then
    local age = math.max(now - born, 0)
    if age < max_age then
      return { 'record', age, version, redis.call('HGET', entry, 'record') or '' }
    end
  end
  local place = ARGV[7] == '0' and whole(now) or ARGV[7]
  if leased and not held and lease ~= 'for ' .. place and now < tonumber(lease_end) then
    if not awaited or tonumber(place) < tonumber(awaited) then
      redis.call('HSET', entry, 'awaited', place)
    end
    return { 'busy', lease_end - now, place, '' }
  end
  redis.call('HSET', entry, 'lease', token, 'lease_stamp', stamp or create_stamp(),
    'lease_start', whole(now), 'lease_end', whole(now + duration))
  if awaited == place then redis.call('HDEL', entry, 'awaited') end
  keep_for(duration)
  return { 'granted', 0, '0', '' }

elseif operation == 'renew' then
  if not held then return 0 end
  local duration = tonumber(ARGV[4])
  redis.call('HSET', entry, 'lease_end', whole(now + duration))
  keep_for(duration)
  return 1

-- Both 'commit' and 'release' answer: was the lease still held, and does anyone wait for it?
elseif operation == 'commit' then
  if version == token then return { 1, 1 } end
  if not held then return { 0, 0 } end
  local record, held_for, retention = ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
  if record == '' then
    -- The new value cannot be shared, and the older one must not replace it.
    redis.call('HDEL', entry, 'record', 'version', 'stamp', 'born', 'expires')
    pass_lease_on(tonumber(ARGV[4]))
  else
    -- Dated from the grant, so that a commit delayed on its way gains no lifetime.
    store(stamp, record, math.min(lease_start + held_for, now), retention)
    end_lease()
  end
  return { 1, awaited and 1 or 0 }

elseif operation == 'release' then
  if lease ~= token then return { 0, 0 } end
  pass_lease_on(tonumber(ARGV[4]))
  return { held and 1 or 0, awaited and 1 or 0 }

elseif operation == 'insert' then
  store(stamp or create_stamp(), ARGV[4], now, tonumber(ARGV[5]))
  end_lease()
  return 1
end
return redis.error_reply('ERR unknown herdless operation')
