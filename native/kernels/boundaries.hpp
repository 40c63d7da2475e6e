// Where the records say that an episode ends: at a flag, or at a change of id.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace relive {

// One entry of every record, as bytes.
struct Entry {
  const char* base;
  int64_t stride, bytes;
  int64_t item;  // the bytes of one number
  bool has_sign;
  int64_t group;

  int64_t agents() const { return bytes / item; }
  bool is_set(int64_t slot, int64_t agent) const {
    const char* value = base + slot * stride + agent * item;
    if (item == 1) return *value;
    for (int64_t i = 0; i < item; ++i)
      if (has_sign && i + 1 == item ? value[i] & 0x7f : value[i]) return true;  // -0.0 is not set
    return false;
  }
  bool differs(int64_t a, int64_t b) const { return std::memcmp(base + a * stride, base + b * stride, bytes); }
};

// `boundaries.py` says how flags form groups. Those with negative numbers are teams.
class Boundaries {
 public:
  Boundaries(std::vector<Entry> ids, std::vector<Entry> ends) : ids_(std::move(ids)), ends_(std::move(ends)) {
    for (const Entry& end : ends_) has_agents_ |= end.bytes != end.item || end.group < 0;
  }

  bool between(int64_t slot, int64_t next) const {
    if (has_agents_) {
      if (all_are_done(slot)) return true;
    } else {
      for (const Entry& end : ends_)
        if (end.is_set(slot, 0)) return true;
    }
    for (const Entry& id : ids_)
      if (id.differs(slot, next)) return true;
    return false;
  }

 private:
  bool all_are_done(int64_t slot) const {
    bool has_teams = false, a_team_goes_on = false;
    for (const Entry& end : ends_) {
      bool done = group_is_done(end.group, slot);
      if (done && end.group >= 0) return true;
      if (end.group < 0) has_teams = true, a_team_goes_on |= !done;
    }
    return has_teams && !a_team_goes_on;
  }

  bool group_is_done(int64_t group, int64_t slot) const {
    for (const Entry& end : ends_) {
      if (end.group != group) continue;
      int64_t agents = end.agents(), agent = 0;
      auto has_flag = [&](const Entry& flag) {
        return flag.group == group && flag.agents() == agents && flag.is_set(slot, agent);
      };
      while (agent < agents && std::any_of(ends_.begin(), ends_.end(), has_flag)) ++agent;
      if (agents && agent == agents) return true;
    }
    return false;
  }

  std::vector<Entry> ids_, ends_;
  bool has_agents_ = false;
};

}  // namespace relive
