// What lockstep.py writes into a kernel. Each of these is a site of warps.cpp.
namespace lockstep {

enum Kind { MEETING, STEP, STORE, ATOMIC, CALL, RETURN };
extern "C" { void (*meet)(int kind, int site, void* address, int size); }

static inline void at(Kind kind, int site, void* address = 0, int size = 0) {
  const Index block = blockIdx, thread = threadIdx;  // Other lanes run meanwhile.
  meet(kind, site, address, size);
  blockIdx = block, threadIdx = thread;
}

template <class T> T& stored(int site, T& item) {
  at(STORE, site, (void*)&item, sizeof item);
  return item;
}

// A destructor is reached by `continue` too.
struct EndOfBody {
  int site;
  ~EndOfBody() { at(MEETING, site); }
};

struct Call {
  Call(int site) { meet(CALL, site, 0, 0); }
  ~Call() { meet(RETURN, 0, 0, 0); }
};

}  // namespace lockstep
