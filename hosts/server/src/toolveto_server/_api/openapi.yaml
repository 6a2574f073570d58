openapi: 3.1.0
info:
  title: toolveto
  version: "1"
  description: >-
    Admit each tool call before it runs, and pass its result through finish before the model
    sees it. Treat any status but 200 as a denial. In a request, null means left out.
security:
  - token: []

paths:
  /v1/admit:
    post:
      operationId: admit
      summary: Decide whether a call may run. Disconnecting while a person is asked cancels it.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Admit" } } }
      responses:
        "200": { $ref: "#/components/responses/Admission" }
        <<: &refusals
          "400": &refusal { $ref: "#/components/responses/Refusal" }
          "401": *refusal
          "403": *refusal
          "413": *refusal
          "415": *refusal
          "421": *refusal
          "503": *refusal
  /v1/resume:
    post:
      operationId: resume
      summary: Give a person's answer to a paused call, once.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Resume" } } }
      responses:
        "200": { $ref: "#/components/responses/Admission" }
        <<: *refusals
  /v1/finish:
    post:
      operationId: finish
      summary: Report an admitted call's result, once.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Finish" } } }
      responses:
        "200":
          description: What the model may see.
          content: { application/json: { schema: { $ref: "#/components/schemas/Result" } } }
        "404": *refusal
        <<: *refusals
  /v1/hear:
    post:
      operationId: hear
      summary: Report what a person typed, before the model reads it. Send nothing else.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Hear" } } }
      responses:
        "200":
          description: The rules that use the user's words have them.
          content: { application/json: { schema: { $ref: "#/components/schemas/Heard" } } }
        <<: *refusals
  /v1/stop:
    post:
      operationId: stop
      summary: Ask whether a run may end.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Stop" } } }
      responses:
        "200":
          description: A denial means keep working.
          content: { application/json: { schema: { $ref: "#/components/schemas/StopDecision" } } }
        <<: *refusals
  /v1/end-session:
    post:
      operationId: endSession
      summary: Drop a session's state, and its unfinished and paused calls.
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/EndSession" } } }
      responses:
        "200":
          description: Nothing is remembered of the session.
          content: { application/json: { schema: { $ref: "#/components/schemas/Ended" } } }
        <<: *refusals
  /health:
    get:
      operationId: health
      summary: Check that the server answers, and see which policy it runs.
      security: []
      responses:
        "200":
          description: It does. Under a Host that is not the server's, only `status` is given.
          content: { application/json: { schema: { $ref: "#/components/schemas/Health" } } }
  /ready:
    get:
      operationId: ready
      summary: Check that the server has a policy, and can use its store and its log.
      security: []
      responses:
        "200":
          description: It can.
          content: { application/json: { schema: { $ref: "#/components/schemas/Ready" } } }
        "503":
          description: It cannot, so calls are denied. Its standard error gives the cause.
          content: { application/json: { schema: { $ref: "#/components/schemas/Ready" } } }
  /metrics:
    get:
      operationId: metrics
      summary: Get the metrics, with the server's token or the one in --metrics-token-file.
      responses:
        "200":
          description: Prometheus's text format.
          content: { text/plain: { schema: { type: string } } }
        "401": *refusal
  /openapi.json:
    get:
      operationId: describe
      summary: Get this description.
      security: []
      responses:
        "200":
          description: OpenAPI 3.1.
          content: { application/json: { schema: { type: object } } }
        "403": *refusal
        "421": *refusal

components:
  securitySchemes:
    token: { type: http, scheme: bearer }

  responses:
    Admission:
      description: The decision, which may be a denial.
      content: { application/json: { schema: { $ref: "#/components/schemas/Admission" } } }
    Refusal:
      description: The request was not judged. Do not run the tool or show its result.
      content: { application/json: { schema: { $ref: "#/components/schemas/Refusal" } } }

  # Each schema is used alone to check a body, so they share parts by anchor and not by $ref.
  schemas:
    Admit:
      type: object
      additionalProperties: false
      required: [tool]
      properties:
        tool: &name { type: string, minLength: 1, maxLength: 4096 }
        args: &table { type: [object, "null"] }
        <<: &identity
          session: &text { type: [string, "null"], maxLength: 4096 }
          user: *text
          agent: *text
          cwd: *text
          root: { <<: *text, description: The project's folder; by default cwd. }
          context: *table
        id: { <<: *text, description: The agent's own id for the call. }
        aliases:
          description: Other names of the tool, which a scope also matches.
          type: [array, "null"]
          items: *name
          maxItems: 100
        wait:
          description: If false, an ask comes back at once, for resume.
          type: [boolean, "null"]
          default: true
        delivery_key:
          <<: *text
          minLength: 1
          description: Until finish, the same key and call get the same decision and ticket.
    Resume:
      type: object
      additionalProperties: false
      required: [request_id, answer]
      properties:
        request_id: *name
        answer: { type: string, enum: [allow, deny] }
        by: { <<: *text, description: Who answered. }
        reason: *text
    Finish:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: *name
        data: { description: "The tool's structured value if it has one, or else its text." }
        error:
          description: If the tool failed, its message or these fields.
          type: [object, string, "null"]
          additionalProperties: false
          properties:
            code: *text
            message: &any_text { type: [string, "null"] }
            retryable: { type: [boolean, "null"] }
            suggestion: *any_text
            details: *table
        metadata: *table
    Hear:
      type: object
      additionalProperties: false
      required: [text, session]
      properties:
        <<: *identity
        session: *name
        text: { type: string, maxLength: 4000000 }
    Stop:
      type: object
      additionalProperties: false
      properties: *identity
    EndSession:
      type: object
      additionalProperties: false
      required: [session]
      properties:
        session: *name

    Admission:
      type: object
      required: [verdict, rule, message, failed, approver]
      properties:
        verdict: { type: string, enum: [allow, ask, deny] }
        <<: &explanation
          rule: { <<: *any_text, description: The deciding rule; null for the policy's default. }
          message: { type: string, description: The text for the model. }
          failed: { type: boolean, description: True if something broke. }
        approver: { <<: *any_text, description: Who answered an ask. }
        args: { type: object, description: With allow. Run the tool with these. }
        ticket: { type: string, description: With allow. Pass it to finish. }
        request_id: { type: string, description: With ask. Pass it to resume. }
        masked_args: { <<: *table, description: With ask. The arguments to show a person. }
    StopDecision:
      type: object
      required: [verdict, rule, message, failed]
      properties:
        verdict: { type: string, enum: [allow, deny] }
        <<: *explanation
    Result:
      type: object
      required: [data, error, metadata]
      properties:
        data: {}
        error:
          description: A withheld result has the code permission_denied.
          type: [object, "null"]
          required: [code, message, retryable, suggestion, details]
          properties:
            code: { type: string }
            message: { type: string }
            retryable: { type: boolean }
            suggestion: *any_text
            details: { type: object }
        metadata: { type: object }
    Heard:
      type: object
      required: [listens]
      properties:
        listens: { type: boolean, description: False if no rule in force uses the user's words. }
    Ended:
      type: object
      required: [ended]
      properties:
        ended: { type: string }
    Health:
      type: object
      required: [status]
      properties:
        status: { type: string, enum: [ok, no_policy] }
        version: { type: string }
        policy: &layer
          type: [object, "null"]
          required: [name, revision, digest]
          properties:
            name: { type: [string, "null"] }
            revision: { type: [string, "null"] }
            digest: { type: string }
        bases: { type: array, items: *layer, description: "The layers under it, lowest first." }
        reload_failed: { type: boolean, description: A newer policy could not be loaded. }
    Ready:
      type: object
      required: [ready, failing]
      properties:
        ready: { type: boolean }
        failing: { type: array, items: { type: string, enum: [policy, store, log, rule, stalled] } }
    Refusal:
      type: object
      required: [error]
      properties:
        error: { type: string, description: "The place, the cause and the fix." }
