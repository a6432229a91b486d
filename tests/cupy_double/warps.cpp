// Runs a launch in warps of 32 coroutines, and counts what each warp does in one instruction.
//
// A lane runs until it meets a site. Of a warp's lanes, those at the earliest site then go on
// together. Sites are numbered as they stand in the source, and every loop's body ends with one, so
// lanes that leave a branch or a loop wait at the next site until the others have come.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace {

enum Kind { MEETING, STEP, STORE, ATOMIC, CALL, RETURN };
constexpr unsigned WIDTH = 32, SECTOR = 32;

struct Site { long long instructions, lanes, sectors, least_sectors; };

struct Lane {
  jmp_buf resume;  // Unlike swapcontext, a jump makes no system call.
  char* stack;
  unsigned block, thread;
  bool is_done = false;
  std::vector<int> place;  // The sites of the calls that it is in, and then its own.
  int kind, size;
  uintptr_t address;
};

struct Launch {
  void (*body)(void** values, unsigned block, unsigned thread);
  void** values;
  size_t stack_bytes;
  Site* sites;
  jmp_buf scheduler;
  Lane* lane;
};

thread_local Launch* launch;

void begin() {
  launch->body(launch->values, launch->lane->block, launch->lane->thread);
  launch->lane->is_done = true;
  _longjmp(launch->scheduler, 1);
}

void start(Lane& lane) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {lane.stack, 0, launch->stack_bytes};
  makecontext(&context, begin, 0);
  launch->lane = &lane;
  if (!_setjmp(launch->scheduler)) setcontext(&context);
}

void go_on(Lane& lane) {
  launch->lane = &lane;
  if (!_setjmp(launch->scheduler)) _longjmp(lane.resume, 1);
}

int distinct(uintptr_t* items, int count) {
  std::sort(items, items + count);
  return std::unique(items, items + count) - items;
}

void count_store(Site& site, Lane** lanes, int count) {
  uintptr_t at[WIDTH];
  for (int i = 0; i < count; ++i) at[i] = lanes[i]->address;
  count = distinct(at, count);
  site.least_sectors += (count * lanes[0]->size + SECTOR - 1) / SECTOR;
  for (int i = 0; i < count; ++i) at[i] /= SECTOR;
  site.sectors += distinct(at, count);
}

// A turn lasts for a step, or for an atomic operation. Returns whether there was anything to do.
bool take_turn(std::vector<Lane>& warp) {
  for (;;) {
    Lane* first[WIDTH];
    int count = 0;
    for (Lane& lane : warp) {
      if (lane.is_done) continue;
      if (count && lane.place != first[0]->place) {
        if (lane.place > first[0]->place) continue;
        count = 0;
      }
      first[count++] = &lane;
    }
    if (!count) return false;
    const int kind = first[0]->kind;
    Site& site = launch->sites[first[0]->place.back()];
    site.instructions += 1;
    site.lanes += count;
    if (kind == STORE) count_store(site, first, count);
    for (int i = 0; i < count; ++i) go_on(*first[i]);
    if (kind == STEP || kind == ATOMIC) return true;
  }
}

}  // namespace

extern "C" void meet(int kind, int site, void* address, int size) {
  Lane& lane = *launch->lane;
  if (kind == CALL) return lane.place.push_back(site);
  if (kind == RETURN) return lane.place.pop_back();
  const uintptr_t at = uintptr_t(address);
  if (kind == STORE && at - uintptr_t(lane.stack) < launch->stack_bytes) return;
  lane.kind = kind, lane.address = at, lane.size = size;
  lane.place.push_back(site);
  if (!_setjmp(lane.resume)) _longjmp(launch->scheduler, 1);
  lane.place.pop_back();
}

// Warps that share nothing need not be resident together. Returns whether there was room.
extern "C" bool run(decltype(Launch::body) body, void** values, unsigned blocks, unsigned threads,
                    size_t stack_bytes, bool all_resident, Site* sites) {
  Launch state{body, values, stack_bytes, sites};
  launch = &state;
  const size_t per_block = (threads + WIDTH - 1) / WIDTH, total = per_block * blocks;
  const size_t resident = all_resident ? total : 1, room = resident * WIDTH * stack_bytes;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* stacks = (char*)mmap(nullptr, room, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (stacks == MAP_FAILED) return false;
  for (size_t done = 0; done < total; done += resident) {
    std::vector<std::vector<Lane>> warps(resident);
    for (size_t w = 0; w < resident; ++w) {
      const unsigned block = (done + w) / per_block, thread = (done + w) % per_block * WIDTH;
      warps[w].resize(std::min(WIDTH, threads - thread));
      for (unsigned i = 0; i < warps[w].size(); ++i) {
        Lane& lane = warps[w][i];
        lane.stack = stacks + (w * WIDTH + i) * stack_bytes;
        lane.block = block, lane.thread = thread + i;
        start(lane);
      }
    }
    for (bool is_busy = true; is_busy;) {
      is_busy = false;
      for (auto& warp : warps) is_busy |= take_turn(warp);
    }
  }
  munmap(stacks, room);
  return true;
}
