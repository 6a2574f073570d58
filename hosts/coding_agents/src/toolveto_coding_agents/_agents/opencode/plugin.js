// toolveto's plugin for opencode. `toolveto install opencode` overwrites this file.
//
// It runs the commands in ../toolveto.json, and does what they reply. Each gets one event as JSON
// on stdin, and prints {} for no objection, {deny: reason}, {input: rewritten arguments} or
// {response: changed result, is_withheld}.

import { exec, execSync } from "node:child_process"
import { randomUUID } from "node:crypto"
import { readFileSync } from "node:fs"
import { fileURLToPath } from "node:url"
import { isDeepStrictEqual } from "node:util"

const HOOKS_FILE = fileURLToPath(new URL("../toolveto.json", import.meta.url))
const HOOKS_VERSION = 1

// How opencode introduces what it attaches to a prompt.
const ATTACHED_FILE = /^Called the Read tool with the following input: (\{.*\})$/s
const ATTACHED_RESOURCE = /^Reading MCP resource: .* \((.*)\)$/s
const TEXT_ATTACHMENT = /^data:(?:text\/|application\/(?:json|xml|yaml))/

// A command's template runs !`line`. With an invisible character put in, opencode leaves it to us.
const INLINE_SHELL = /!(`[^`]+`)/g
const HELD_INLINE_SHELL = /!\u2063`([^`]+)`/

// A rewritten input may hold a secret, so the model is shown the one that it gave, from this key.
const GIVEN_INPUT = "toolvetoGivenInput"

// After these, opencode either goes on by itself or has failed.
const NOT_A_STOP = ["tool-calls", "unknown", "content-filter", "error"]

/** The hook's commands. Whatever goes wrong with one gives a reply that has `fault`. */
class Hook {
  constructor(folder) {
    this.folder = folder
    // opencode carries on without a plugin that throws while it loads.
    try {
      const settings = JSON.parse(readFileSync(HOOKS_FILE, "utf8").replace(/^\uFEFF/, ""))
      if (settings.version !== HOOKS_VERSION) throw new Error(`its version is not ${HOOKS_VERSION}`)
      this.entries = settings.hooks
    } catch (error) {
      this.unreadable = error.message
    }
  }

  async run(event, fields) {
    try {
      const { command, input, options } = this.#request(event, fields)
      return await new Promise((resolve) => {
        const child = exec(command, options, (...outcome) => resolve(replyOf(...outcome)))
        child.stdin.on("error", () => {}) // A hook that has died is reported by its status.
        child.stdin.end(input)
      })
    } catch (error) {
      return faultOf(error.message)
    }
  }

  runNow(event, fields) {
    try {
      const { command, input, options } = this.#request(event, fields)
      return replyOf(null, execSync(command, { ...options, input, stdio: "pipe" }))
    } catch (error) {
      return faultOf(error.message)
    }
  }

  #request(event, fields) {
    const entry = this.entries?.[event]?.[0]
    if (!entry) throw new Error(`${HOOKS_FILE}: ${this.unreadable ?? `${event} has no hook`}`)
    return {
      command: entry.command,
      input: JSON.stringify({ hook_event_name: event, cwd: this.folder, ...fields }),
      options: {
        cwd: this.folder,
        env: { ...process.env, TOOLVETO_OPENCODE_DIR: this.folder }, // A model's command lacks it.
        shell: process.platform === "win32" ? "powershell.exe" : "/bin/sh",
        timeout: entry.timeout * 1000,
        killSignal: "SIGKILL",
        maxBuffer: Infinity,
        encoding: "utf8",
        windowsHide: true,
      },
    }
  }
}

function replyOf(error, stdout, stderr) {
  let reply
  try {
    reply = JSON.parse(stdout)
  } catch {}
  if (reply?.constructor === Object && (!error || reply.deny)) return reply
  if (error?.killed) return faultOf("the hook timed out")
  const ending = error ? `ended with ${error.signal ?? `status ${error.code}`}` : "gave no reply"
  return faultOf(`the hook ${ending}${stderr?.trim() ? ` (${stderr.trim().split("\n").pop()})` : ""}`)
}

function faultOf(cause) {
  return { fault: `toolveto could not check this: ${cause}. Tell the user to run \`toolveto doctor\`.` }
}

function textOf(value) {
  return typeof value === "string" ? value : JSON.stringify(value)
}

/** Change an object in place, since opencode keeps using the one that it handed over. */
function become(object, values) {
  for (const key of Object.keys(object)) delete object[key]
  Object.assign(object, values)
}

/** The guard of one opencode instance. A "call" here is the fields that name one to the hook. */
class Guard {
  #sessions = new Map()
  /** For each tool call that has no result yet: whether it `isRefused`, or its input `given` and as it `ran`. */
  #calls = new Map()
  /** The state that the model may see of each part that `after` did not check. */
  #settling = new Map()
  /** The last message of each session in which the model called a tool. */
  #working = new Map()
  /** Why a stop was refused, for each message that tried one. */
  #reasons = new Map()
  /** The message of each session whose reason the model has not yet been sent. */
  #untold = new Map()
  #heldCommands = new Set()
  /** The sessions whose next prompt is a command's template. */
  #expanding = new Set()

  constructor(client, folder) {
    this.client = client
    this.folder = folder
    /** One for each installed copy of this plugin: the user's, the project's and the managed. */
    this.hooks = []
  }

  /** The joint reply of the hooks, each of which gets what those before it have changed. */
  async #run(event, fields) {
    let joint = {}
    for (const hook of this.hooks) {
      const { input = fields.tool_input, response = fields.tool_response } = joint
      const reply = await hook.run(event, { ...fields, tool_input: input, tool_response: response })
      joint = { ...joint, ...reply }
      if (reply.fault || reply.deny !== undefined || reply.is_withheld) break
    }
    return joint
  }

  // Calls and results

  /** The fields that name a session. A sub-agent at any depth shares the top session's. */
  async #session(id) {
    if (!this.#sessions.has(id)) {
      const { data } = await this.client.session.get({ path: { id }, throwOnError: true })
      const top = data.parentID && (await this.#session(data.parentID))
      this.#sessions.set(id, top ? { ...top, agent_type: data.agent } : { session_id: id })
    }
    return this.#sessions.get(id)
  }

  async #call(sessionID, tool, input, id = randomUUID()) {
    const call = { tool_name: tool, tool_input: input, tool_use_id: `${sessionID}/${id}` }
    if (tool.includes("_")) {
      call.mcp_servers = Object.keys((await this.client.mcp.status({ throwOnError: true })).data)
    }
    return { ...call, ...(await this.#session(sessionID)) }
  }

  /** Why a call may not run, if so, and its new `input` if it is rewritten. */
  async #admit(call) {
    const reply = await this.#run("PreToolUse", call)
    return { refusal: reply.fault ?? reply.deny, input: reply.input }
  }

  /** The text that the model may see of a result. */
  async #finish(call, text, facts) {
    const reply = await this.#run("PostToolUse", { ...call, tool_response: text, ...facts })
    const isWithheld = Boolean(reply.fault || reply.is_withheld)
    return { text: reply.fault ?? ("response" in reply ? textOf(reply.response) : text), isWithheld }
  }

  async before({ tool, sessionID, callID }, { args }) {
    // opencode calls this tool in place of a malformed call, to tell the model of its mistake.
    if (tool === "invalid") return
    // A refusal reaches the model as the tool's error, which is then no result to check.
    const known = { isRefused: true }
    this.#calls.set(`${sessionID}/${callID}`, known)
    if (tool === "task" && args.task_id) await this.#keepInSession(sessionID, args)
    const { refusal, input } = await this.#admit(await this.#call(sessionID, tool, args, callID))
    if (refusal !== undefined) throw new Error(refusal)
    if (input) {
      Object.assign(known, { given: { ...args }, ran: input })
      become(args, input)
    }
    known.isRefused = false
  }

  /** Start a new sub-agent in place of resuming another session's, which has another memory. */
  async #keepInSession(sessionID, args) {
    const resumed = await this.#session(args.task_id).catch(() => undefined)
    if (resumed?.session_id !== (await this.#session(sessionID)).session_id) delete args.task_id
  }

  async after({ tool, sessionID, callID, args }, result) {
    if (tool === "invalid" || !result) return
    const call = await this.#call(sessionID, tool, args, callID)
    await (Array.isArray(result.content) ? this.#afterMcp(call, result) : this.#afterOwn(call, result))
    result.metadata = { ...result.metadata, [GIVEN_INPUT]: this.#calls.get(call.tool_use_id)?.given }
    this.#calls.delete(call.tool_use_id)
  }

  async #afterMcp(call, result) {
    const reply = await this.#run("PostToolUse", { ...call, tool_response: result })
    const shown = reply.fault ?? reply.response // A null response is a change too.
    if (shown === undefined) return
    become(result, Array.isArray(shown?.content) ? shown : { content: [{ type: "text", text: textOf(shown) }] })
  }

  async #afterOwn(call, result) {
    const attachments = result.attachments ?? []
    const readable = attachments.filter(({ url }) => TEXT_ATTACHMENT.test(url))
    const texts = await Promise.all(readable.map(async ({ url }) => (await fetch(url)).text()))
    const whole = [result.output, ...texts].join("\n")
    const { exit, outputPath } = result.metadata ?? {}
    const facts = { exit_status: exit, saved_output: outputPath }
    const { text, isWithheld } = await this.#finish(call, whole, facts)
    if (text === whole) return
    result.output = text
    result.attachments = isWithheld ? [] : attachments.filter((each) => !readable.includes(each))
  }

  // What reaches the model without passing `after`

  /** Note a command that is starting. Only one that the user runs has not passed `before`. */
  shell({ sessionID, callID }) {
    const key = `${sessionID}/${callID}`
    if (callID && !this.#calls.has(key)) this.#calls.set(key, {})
  }

  /** Check a tool's error, or the output of a command that the user ran. */
  #settle(part) {
    const { status, metadata } = part.state
    const isUsers = status === "completed" && part.tool === "bash" && metadata.exit === undefined
    if ((status !== "error" && !isUsers) || this.#settling.has(part.id)) return
    const settling = this.#settled(part)
    this.#settling.set(part.id, settling)
    settling.catch(() => this.#settling.delete(part.id)) // The next request tries again.
  }

  async #settled(part) {
    const { sessionID, messageID, callID, id } = part
    const known = this.#calls.get(`${sessionID}/${callID}`)
    const state = structuredClone(part.state)
    if (!known?.isRefused) {
      const call = await this.#call(sessionID, part.tool, known?.ran ?? state.input, callID)
      const isCutShort = state.metadata?.interrupted && typeof state.metadata.output === "string"
      const key = state.status === "error" && !isCutShort ? "error" : "output"
      const holder = isCutShort ? state.metadata : state
      const facts = state.status === "error" ? { error: "The tool failed." } : {}
      holder[key] = (await this.#finish(call, holder[key], facts)).text
    }
    state.input = known?.given ?? state.input
    if (!isDeepStrictEqual(state, part.state)) {
      // Saved for when the session is resumed. A plugin's client has no method for this route.
      const url = `/session/${sessionID}/message/${messageID}/part/${id}`
      await this.client._client.patch({ url, body: { ...part, state }, throwOnError: true })
    }
    this.#calls.delete(`${sessionID}/${callID}`)
    return state
  }

  async beforeRequest({ messages }) {
    // All that came before the model's last turn was checked before the request for that turn.
    const lastTurn = messages.findLastIndex(
      ({ info, parts }) => !info.summary && parts.some(({ type }) => type === "step-start"),
    )
    for (const [at, { parts }] of messages.entries()) {
      for (const part of parts.filter(({ type }) => type === "tool")) {
        if (at >= lastTurn) this.#settle(part)
        part.state = { ...((await this.#settling.get(part.id)) ?? part.state) }
        part.state.input = part.state.metadata?.[GIVEN_INPUT] ?? part.state.input
      }
    }
    this.#tellRefusedStops(messages)
  }

  #tellRefusedStops(messages) {
    for (let at = messages.length - 1; at >= 0; at--) {
      const { id, sessionID } = messages[at].info
      if (!this.#reasons.has(id)) continue
      this.#untold.delete(sessionID)
      const asked = messages.findLast(({ info }, before) => before < at && info.role === "user")
      const info = { ...asked?.info, id: `${id}-refused`, sessionID, role: "user" }
      const text = this.#reasons.get(id)
      const part = { id: info.id, messageID: info.id, sessionID, type: "text", text, synthetic: true }
      messages.splice(at + 1, 0, { info, parts: [part] })
    }
  }

  // Prompts

  /** Report what the user typed. A fault lets it through, since no call can run then. */
  async #hear(sessionID, prompt) {
    const session = await this.#session(sessionID)
    if (!prompt || session.session_id !== sessionID) return
    const { deny } = await this.#run("UserPromptSubmit", { ...session, prompt })
    if (deny === undefined) return
    await this.client.tui.showToast({ body: { title: "toolveto", message: deny, variant: "error" } })
    if (process.argv.includes("run")) console.error(deny) // It shows neither a toast nor the error.
    throw new Error(deny)
  }

  /** Judge each file that is attached to a prompt as a read. A model can attach one with `@` too. */
  async prompt({ sessionID }, { parts }) {
    const typed = this.#expanding.delete(sessionID) ? [] : parts.filter((part) => part.type === "text" && !part.synthetic)
    await this.#hear(sessionID, typed.map(({ text }) => text).join("\n"))
    // The request for a title skips `beforeRequest`, and is made from what has been saved.
    await Promise.all(this.#settling.values())
    for (let at = 0; at < parts.length; at++) {
      const header = parts[at].synthetic ? (parts[at].text ?? "") : ""
      const [file, resource] = [ATTACHED_FILE.exec(header), ATTACHED_RESOURCE.exec(header)]
      if (!file && !resource) continue
      const attached = attachedAfter(parts, at, Boolean(file))
      const call = file
        ? await this.#call(sessionID, "read", inputOfRead(file[1]))
        : await this.#call(sessionID, "read_mcp_resource", { uri: resource[1] })
      const kept = await this.#attachment(call, parts[at], attached)
      parts.splice(at + 1, attached.length, ...kept)
      at += kept.length
    }
  }

  /** The parts that may stay of one attachment. If they change, their text joins the header's. */
  async #attachment(call, header, attached) {
    const { refusal, input } = await this.#admit(call)
    if (refusal !== undefined || input) {
      header.text += `\n${refusal ?? "The policy rewrites this read. Use a tool in its place."}`
      return []
    }
    const whole = attached.flatMap((part) => part.text ?? []).join("\n")
    const { text, isWithheld } = await this.#finish(call, whole)
    if (text === whole) return attached
    header.text += `\n${text}`
    return isWithheld ? [] : attached.filter(({ type }) => type === "file")
  }

  /** Keep opencode from running the inline shell in its commands, which it does before any hook. */
  configure(config) {
    this.config = config
    for (const [name, command] of Object.entries(config.command ?? {})) {
      command.template = command.template.replace(INLINE_SHELL, "!\u2063$1")
      this.#heldCommands.add(name)
    }
  }

  async command({ command, sessionID, arguments: given }, { parts }) {
    await this.#hear(sessionID, `/${command} ${given}`)
    this.#expanding.add(sessionID)
    const [part] = parts
    const key = part.type === "subtask" ? "prompt" : "text"
    const isHeld = this.#heldCommands.has(command)
    if (isHeld) {
      const pieces = part[key].split(HELD_INLINE_SHELL)
      for (let at = 1; at < pieces.length; at += 2) {
        pieces[at] = await this.#inlineShell(sessionID, pieces[at])
      }
      part[key] = pieces.join("")
    }
    // A skill's inline shell, or one in the arguments, has already run.
    if (!isHeld || given.match(INLINE_SHELL)) {
      const call = await this.#call(sessionID, "skill", { name: command })
      part[key] = (await this.#finish(call, part[key])).text
    }
  }

  async #inlineShell(sessionID, command) {
    const call = await this.#call(sessionID, "bash", { command })
    const { refusal, input = { command } } = await this.#admit(call)
    if (refusal !== undefined) return refusal
    const shell = this.config.shell ?? process.env.SHELL
    const [error, output] = await new Promise((resolve) => {
      const options = { cwd: this.folder, shell, maxBuffer: Infinity }
      exec(input.command, options, (...outcome) => resolve(outcome)).stdin.end()
    })
    const facts = { exit_status: error ? error.code : 0 }
    return (await this.#finish({ ...call, tool_input: input }, output, facts)).text
  }

  // Events, for which opencode does not wait

  notice({ type, properties: { part, info, sessionID } }) {
    if (type === "message.part.updated" && part.type === "tool") {
      if (part.state.status === "pending") this.#working.set(part.sessionID, part.messageID)
      if (this.#calls.has(`${part.sessionID}/${part.callID}`)) this.#settle(part)
    } else if (type === "message.updated" && this.#isStop(info)) {
      this.#stop(info)
    } else if (type === "session.idle" && this.#untold.has(sessionID)) {
      // The loop ended all the same, so the reason becomes a new prompt.
      const { id, agent, providerID, modelID } = this.#untold.get(sessionID)
      const parts = [{ type: "text", text: this.#reasons.get(id) }]
      const body = { agent, model: { providerID, modelID }, parts }
      this.#untold.delete(sessionID)
      this.#reasons.delete(id)
      return this.client.session.promptAsync({ path: { id: sessionID }, body })
    }
    return undefined
  }

  #isStop({ id, sessionID, finish, time, summary, error }) {
    const isTop = this.#sessions.get(sessionID)?.session_id === sessionID
    const isEnding = finish && !NOT_A_STOP.includes(finish) && !time.completed && !error
    return isTop && isEnding && !summary && this.#working.get(sessionID) !== id
  }

  /**
   * opencode has no hook for a stop, and `opencode run` exits as soon as the session is idle. So
   * this blocks until the hook answers, and changes the live message to one that the loop follows.
   */
  #stop(message) {
    let deny
    for (const hook of this.hooks) deny ??= hook.runNow("Stop", this.#sessions.get(message.sessionID)).deny
    if (deny === undefined) return
    message.finish = "unknown"
    this.#reasons.set(message.id, deny)
    this.#untold.set(message.sessionID, message)
    this.client.tui.showToast({ body: { title: "toolveto", message: deny, variant: "warning" } })
  }
}

/** The parts that follow a header. A file has at most a text and itself, and a resource any number. */
function attachedAfter(parts, header, isFile) {
  let end = header + 1
  const isText = () => parts[end]?.type === "text" && parts[end].synthetic
  const isHeader = () => ATTACHED_FILE.test(parts[end].text) || ATTACHED_RESOURCE.test(parts[end].text)
  if (isFile) {
    if (isText()) end++
    if (parts[end]?.type === "file") end++
  } else {
    while (parts[end]?.type === "file" || (isText() && (end === header + 1 || !isHeader()))) end++
  }
  return parts.slice(header + 1, end)
}

function inputOfRead(json) {
  try {
    return { filePath: "attachment", ...JSON.parse(json) }
  } catch {
    // opencode does not escape the path of a binary file.
    return { filePath: json.slice('{"filePath":"'.length, -'"}'.length) }
  }
}

export const Toolveto = async ({ client, directory }) => {
  // Copies of this plugin share one guard, or each would undo what another had changed.
  const guards = (globalThis[Symbol.for(`toolveto.guards.${HOOKS_VERSION}`)] ??= new WeakMap())
  const isFirst = !guards.has(client)
  if (isFirst) guards.set(client, new Guard(client, directory))
  const guard = guards.get(client)
  const hook = new Hook(directory)
  guard.hooks.push(hook)
  hook.run("SessionStart", {}) // It only loads the policy ahead of the first call, so nothing waits.
  if (!isFirst) return {}
  return {
    config: async (config) => guard.configure(config),
    event: async ({ event }) => guard.notice(event),
    "chat.message": (input, output) => guard.prompt(input, output),
    "command.execute.before": (input, output) => guard.command(input, output),
    "shell.env": async (input) => guard.shell(input),
    "tool.execute.before": (input, output) => guard.before(input, output),
    "tool.execute.after": (input, output) => guard.after(input, output),
    "experimental.chat.messages.transform": (_, output) => guard.beforeRequest(output),
  }
}
